// Classes are shown a page at a time. A hidden class loads no pictures.
const CLASSES_PER_PAGE = 20;
const filter = document.getElementById("filter");
const more = document.getElementById("more");
const cards = [...document.querySelectorAll("article")];
const others = [...document.querySelectorAll("[data-classes]:not(article)")];
const plain = (text) => text.toLowerCase().replaceAll("_", " ");
const names = cards.map((card) => plain(card.querySelector("bdi").textContent));

function show(limit) {
  const wanted = plain(filter.value).trim();
  const matches = names.map((name) => name.includes(wanted));
  for (const element of others) {
    element.hidden = !element.dataset.classes.split(" ").some((label) => matches[label]);
  }
  let count = 0;
  cards.forEach((card, label) => (card.hidden = !matches[label] || ++count > limit));
  more.hidden = count <= limit;
  more.textContent = `Show more: ${limit} of ${count} classes are shown`;
  more.onclick = () => show(limit * 5);
}

filter.addEventListener("input", () => show(CLASSES_PER_PAGE));
show(CLASSES_PER_PAGE);

// What the reader has chosen lives in the address, as #search=crow&class=12&photo=345,
// so that Back, a reload and a shared link all return to it.
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const count = (number) => number.toLocaleString("en");
const labelsIn = (text) => text.split(" ").filter(Boolean);
const plain = (text) =>
  text.normalize("NFKD").toLowerCase().replace(/[\s\p{Pd}_'‘’ʼ`\u0300-\u036f]/gu, "");

const search = one("#search"), banner = one("#filter"), dialog = one("dialog");
const names = [];
for (const row of all("article")) names[row.dataset.classes] = one("bdi", row).textContent;
const plainNames = names.map(plain);
const lists = all("[data-list]").map((section) => ({
  section,
  items: all("[data-classes]", section),
  isOpen: false,
}));

const state = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function go(changes, { replace = false } = {}) {
  const entries = Object.entries({ ...state(), ...changes }).filter(([, value]) => value);
  const address = `#${new URLSearchParams(entries)}`;
  if (replace) history.replaceState(null, "", address);
  else history.pushState({ canGoBack: true }, "", address);
  render();
}

function render() {
  const { search: typed = "", class: label, photo } = state();
  const isChosen = label in names, wanted = plain(typed);
  const matches = plainNames.map((name, at) => (isChosen ? at == label : name.includes(wanted)));
  const n = matches.filter(Boolean).length;
  if (search.value !== typed) search.value = typed;
  document.body.classList.toggle("chosen", isChosen);
  banner.hidden = !isChosen && !wanted;
  one("span", banner).textContent = isChosen
    ? `Showing only “${names[label]}”.`
    : n
      ? `Showing only the ${count(n)} of ${count(names.length)} classes that match “${typed}”.`
      : `No class matches “${typed}”.`;
  for (const list of lists) renderList(list, banner.hidden ? null : matches, n === 1);
  renderExplanation(document.getElementById(`why-${photo}`));
}

// One class's lists are never cut.
function renderList(list, matches, isOneClass) {
  const { section, items } = list, noun = section.dataset.list;
  for (const item of items) {
    item.hidden = !!matches && !labelsIn(item.dataset.classes).some((label) => matches[label]);
  }
  const found = items.filter((item) => !item.hidden), total = count(found.length);
  const limit = list.isOpen || (matches && isOneClass) ? Infinity : +section.dataset.atFirst;
  found.forEach((item, place) => item.classList.toggle("beyond", place >= limit));
  const isCut = found.length > limit, more = one(".more", section), save = one(".save", section);
  one(".tally span", section).textContent = isCut
    ? `Showing the first ${limit} of ${total} ${noun}.`
    : found.length
      ? `Showing ${total} of ${count(items.length)}${matches ? ": all that match" : ""}.`
      : `None of the ${count(items.length)} ${noun} in this list match.`;
  more.hidden = !isCut;
  more.textContent = `Show all ${total}`;
  more.onclick = () => ((list.isOpen = true), render());
  if (!save) return;
  save.hidden = !found.length;
  save.textContent = `Save the list of ${total} as CSV`;
  save.onclick = () => saveList(section.id, found);
}

function renderExplanation(template) {
  if (!template) return dialog.close();
  one("div", dialog).replaceChildren(template.content.cloneNode(true));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

// A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
const cell = (text) => `"${text.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;

function saveList(name, cards) {
  const named = (labels) => cell(labelsIn(labels).map((label) => names[label]).join(";"));
  const rows = cards.map((card) => [
    cell(one("small", card).textContent),
    named(card.dataset.labels),
    named(card.dataset.named),
    card.dataset.confidence,
    cell(all("mark", card).map((mark) => mark.textContent).join(";")),
  ]);
  const lines = ["path,label,answer,confidence,caution", ...rows].map((row) => `${row}\r\n`);
  const file = new Blob(["\ufeff", ...lines], { type: "text/csv" }); // Excel needs the mark.
  const link = document.createElement("a");
  Object.assign(link, { href: URL.createObjectURL(file), download: `${name}.csv` }).click();
}

// A link changes one choice and keeps the others, or only scrolls.
document.addEventListener("click", (event) => {
  const target = event.target.closest("a[href^='#']")?.hash.slice(1);
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const [key, value] = target.split("=");
  if (value) go({ [key]: value });
  if (key !== "photo") document.getElementById(value ? "classes" : key).scrollIntoView();
});
search.addEventListener("input", () => {
  go({ search: search.value, class: "" }, { replace: true });
  if (getComputedStyle(one("nav")).position === "sticky") one("#classes").scrollIntoView();
});
one("button", banner).onclick = () => go({ search: "", class: "" });

one("button", dialog).onclick = () => dialog.close();
dialog.onclick = (event) => event.target === dialog && dialog.close();
dialog.onclose = () => {
  if (dialog.open || !state().photo) return;
  if (history.state?.canGoBack) history.back();
  else go({ photo: "" }, { replace: true });
};

addEventListener("beforeprint", () => {
  for (const image of all("article img, main figure:not(.beyond) img")) image.loading = "eager";
});
addEventListener("popstate", render);
render();
document.body.classList.add("ready");

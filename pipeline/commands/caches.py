"""cache ls, verify and rm."""

from typing import Annotated

from typer import Argument, Typer

from cache.errors import PipelineError
from pipeline import workspace
from pipeline.commands.tables import print_table
from stages.console import note
from stages.images.encoding import Encoding

app = Typer(help="List, verify and delete feature caches.", no_args_is_help=True)

Location = Annotated[str, Argument(metavar="DIR", help="A cache's folder or URL.")]


@app.command()
def ls(locations: Annotated[list[str] | None, Argument(metavar="[DIR]...")] = None) -> None:
    """List the caches in features/, or those named."""
    from tqdm import tqdm

    from cache.manage import summarise

    rows = []
    named = list(map(workspace.find_cache, locations or []))
    for location in named or map(str, sorted(workspace.FEATURES.glob("*"))):
        if (summary := summarise(location)) is None:
            if locations:
                raise PipelineError(f"{location} is not a feature cache. Name a cache's folder.")
            continue
        identity, manifest = summary.header.identity, summary.manifest
        counts = (
            ", ".join(f"{n:,} {split}" for split, n in manifest.counts.items()) if manifest else ""
        )
        views = " ".join(manifest.views.get("train", ["eval"])) if manifest else ""
        encoding = Encoding.from_json(identity)
        kind = f"{encoding.backbone}, {encoding.size} px, {summary.header.storage}"
        size = tqdm.format_sizeof(summary.n_bytes, "B")
        rows.append((summary.location, size, counts or "unfinished", kind, views))
    if rows:
        print_table([("cache", "size", "images", "features", "views"), *rows])
    else:
        note("There are no caches here. `pipeline embed` makes one.")


@app.command()
def verify(location: Location) -> None:
    """Read every byte of a cache, and list each damaged file."""
    from cache import manage

    if findings := manage.verify(workspace.find_cache(location)):
        print(*findings, sep="\n")
        raise PipelineError(
            f"{location} has {len(findings)} damaged file(s). Run the `pipeline embed` command "
            "that made it, which repairs them."
        )
    print(f"{location} is whole.")


@app.command()
def rm(location: Location) -> None:
    """Delete a cache. Files in its folder that are not the cache's stay."""
    from cache import manage

    left = manage.remove(location)
    print(f"Deleted {location}" + (f", but for {len(left)} file(s) of yours." if left else "."))

"""Copy the views that a cache already holds in another section, rather than make them again."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from cache.chunks import write_chunk
from cache.format import Chunk
from cache.plan import Plan, held_rows
from cache.writer import Writer


def copy_held_views(plan: Plan, writer: Writer) -> Plan:
    """Write each planned chunk whose rows all exist elsewhere, and return what is left to do."""
    views = {view for job in plan.jobs for view in job.views}
    held = {view: held_rows(writer.inventory, view) for view in views}
    jobs = []
    for job in plan.jobs:
        keys, left = list(filter(None, job.keys)), []
        for chunk in job.chunks:
            if all(key in held[chunk.view] for key in keys):
                arrays = _read([held[chunk.view][key] for key in keys], writer)
                write_chunk(writer.store, writer.header, chunk, job.keys, arrays)
            else:
                left.append(chunk.view)
        if left:
            jobs.append(replace(job, views=left))
    return replace(plan, jobs=jobs)


def _read(places: list[tuple[Chunk, int]], writer: Writer) -> dict[str, np.ndarray]:
    rows = defaultdict(list)
    for chunk, row in places:
        block, offset = divmod(row, writer.header.rows_per_block)
        for array, shard in writer.inventory.receipts[chunk].shards.items():
            stored = shard.read(writer.store, writer.header, range(block, block + 1))
            rows[array].append(stored[offset].copy())
    return {array: np.stack(found) for array, found in rows.items()}

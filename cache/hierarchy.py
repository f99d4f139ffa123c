"""The zarr.json files that let Zarr and dask read a cache. Our own reader uses the receipts."""

from collections.abc import Mapping
from typing import Any

from cache.chunks import ZSTD_LEVEL, Receipt
from cache.format import HEADER, Chunk, Header


def zarr_metadata(header: Header, receipts: Mapping[Chunk, Receipt]) -> dict[str, bytes]:
    """Have Zarr describe the arrays in memory: on a real store, it would clear their chunks."""
    import zarr
    from zarr.codecs import BytesCodec, ShardingCodec, ZstdCodec

    files: dict[str, Any] = {}
    store = zarr.storage.MemoryStore(files)
    compressors = [ZstdCodec(level=ZSTD_LEVEL)] if header.compression == "zstd" else []
    last = {(chunk.section, chunk.view): chunk for chunk in sorted(receipts)}
    for (section, view), chunk in last.items():
        n_rows = chunk.number * header.rows_per_chunk + len(receipts[chunk].keys)
        for array, shard in receipts[chunk].shards.items():
            zarr.create_array(
                store,
                name=f"{section}/{view}/{array}",
                shape=(n_rows, *shard.shape),
                dtype=shard.dtype,
                chunks=(header.rows_per_chunk, *shard.shape),
                serializer=ShardingCodec(
                    chunk_shape=(header.rows_per_block, *shard.shape),
                    codecs=[BytesCodec(), *compressors],
                    index_codecs=[BytesCodec()],
                    index_location="start",
                ),
                compressors=None,
                chunk_key_encoding={"name": "default", "separator": "."},
            )
    return {name: data.to_bytes() for name, data in files.items()} | {HEADER: header.to_bytes()}

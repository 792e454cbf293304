"""The event log: events, tracks and observed intervals in SQLite, with snapshots and clips beside it.

`schema`, `reader`, `statistics`, `export` and `merge` import no array library, so that queries start quickly.
"""

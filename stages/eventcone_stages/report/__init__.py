"""`report.html`: one page, made from the event log, that opens with no network and no server."""

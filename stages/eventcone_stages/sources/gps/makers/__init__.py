"""The record layouts of dashcam makers and chipsets, one module each.

A `parse_*` function returns None for data of another layout, and a record with no position where there is no fix.
"""

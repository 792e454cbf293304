"""The annotated video: 3D boxes, ranges, speeds and trails, beside a map."""

"""Files that stand in for a stage: detections and poses from elsewhere."""

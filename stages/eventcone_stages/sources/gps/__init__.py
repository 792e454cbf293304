"""GPS tracks and accelerometer samples: log files, and the records that cameras embed in their videos."""

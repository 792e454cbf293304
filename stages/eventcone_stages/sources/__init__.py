"""Where frames come from: files, live cameras, or recorded results."""

# A live graph with no tracker, whose process connects at once instead of warming up.
stages:
  frame: {use: live_video}

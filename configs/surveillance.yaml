# A fixed camera. `eventcone stages` lists every stage's options.
stages:
  frame:      {use: video}
  pose:
    use: fixed_pose
    in:
      frame: frame
      tracks: {from: tracks, delay: 8}       # passers-by calibrate the camera
  ground:     {use: fixed_ground, in: pose}
  regions:
    use: search_regions
    in:
      pose: pose
      ground: ground
      tracks: {from: tracks, delay: 4}       # look where things are heading
  detections: {use: ism_detector, in: [frame, regions]}
  objects:    {use: lift_3d, in: [frame, detections, pose, ground]}
  tracks:     {use: event_cone_tracker, in: objects}
  files:      {use: track_files, in: [detections, tracks]}
  preview:    {use: preview_video, in: [frame, detections, tracks]}
  calibration: {use: calibration_picture, in: [frame, tracks]}
  events:
    use: site_events
    in: tracks
    # Points are x, y as fractions of the picture, from its top left. Add `units: metres` for points on the ground.
    # lines:
    #   gate: {points: [[0.2, 0.6], [0.8, 0.6]], directions: [in, out]}
    # zones:
    #   yard: {points: [[0.1, 0.5], [0.5, 0.5], [0.5, 0.9], [0.1, 0.9]], classes: [pedestrian], loiter_s: 30}
  log:        {use: event_log, in: [frame, detections, tracks, events]}

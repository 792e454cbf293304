# A fixed camera that is watched as it films. `eventcone stages` lists every stage's options.
max_in_flight: 3                             # frames wait nowhere: what cannot be tracked in time is dropped
stages:
  frame:
    use: live_video
    max_fps: 10
    in:
      changed: {from: changed, delay: 1}     # most frames of an idle scene enter no stage
  pose:
    use: fixed_pose
    in:
      frame: frame
      tracks: {from: tracks, delay: 2}       # passers-by calibrate the camera
  ground:     {use: fixed_ground, in: pose}
  regions:
    use: search_regions
    in:
      pose: pose
      ground: ground
      tracks: {from: tracks, delay: 2}       # look where things are heading
  changed:
    use: change_gate
    in:
      frame: frame
      tracks: {from: tracks, delay: 2}       # the detector rests while nothing changes and nothing moves
  detections: {use: ism_detector, in: {frame: changed, regions: regions}}
  objects:    {use: lift_3d, in: [frame, detections, pose, ground]}
  tracks:     {use: event_cone_tracker, in: objects}
  files:      {use: recent_tracks, in: tracks}
  view:       {use: live_view, in: [frame, detections, tracks]}
  events:
    use: site_events
    in: tracks
    # Points are x, y as fractions of the picture, from its top left. Add `units: metres` for points on the ground.
    # lines:
    #   gate: {points: [[0.2, 0.6], [0.8, 0.6]], directions: [in, out]}
    # zones:
    #   yard: {points: [[0.1, 0.5], [0.5, 0.5], [0.5, 0.9], [0.1, 0.9]], classes: [pedestrian], loiter_s: 30}
  log:        {use: event_log, in: [frame, detections, tracks, events]}

# A camera on a moving vehicle. `eventcone stages` lists every stage's options.
# Feedback is two frames old, or more on fast video, so that the detector need not wait for the tracker.
stages:
  frame:      {use: video}
  pose:
    use: structure_from_motion
    in:
      frame: frame
      objects: {from: objects, delay: 2, delay_s: 0.145}   # leave traffic out, and take scale from its size
  ground:
    use: ground_plane
    in:
      pose: pose
      objects: {from: objects, delay: 2, delay_s: 0.145}   # wheels and feet stand on the road
  regions:
    use: search_regions
    in:
      pose: pose
      ground: ground
      tracks: {from: tracks, delay: 2, delay_s: 0.145}     # look where things are heading
  detections: {use: ism_detector, in: [frame, regions], pyramid: false}   # two levels make own speed less available in rain
  objects:    {use: lift_3d, in: [frame, detections, pose, ground]}
  tracks:     {use: event_cone_tracker, in: objects}
  looming:    {use: looming, in: [frame, tracks]}   # the same tracks, with their time to collision
  files:      {use: track_files, in: [detections, looming]}
  preview:    {use: preview_video, in: [frame, detections, tracks]}
  calibration: {use: calibration_picture, in: [frame, tracks]}
  events:     {use: driving_incidents, in: looming}
  log:        {use: event_log, in: [frame, detections, looming, events]}

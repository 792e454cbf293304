# A site: `eventcone check site.yaml --probe`, then `eventcone serve site.yaml`.
out: eventcone-site                # one event log, with its snapshots and clips
time_zone: UTC                     # of the schedules, such as Europe/Berlin
retention: {days: 30, gigabytes: 20}
web: {port: 8377}                  # requires a token if EVENTCONE_TOKEN is set

defaults:                          # for every camera; each key is a stage of the live preset
  frame: {max_fps: 10}

cameras:
  gate:
    source: sample_videos/campus.mp4              # a file plays in a loop, at real speed
    # source: rtsp://admin:${GATE_PASSWORD}@192.168.1.20/stream2
    # camera: gate.camera.yaml                    # without it, the camera is calibrated from its tracks
    events:
      lines:
        path: {points: [[0.5, 0.2], [0.5, 0.9]]}

# alerts:
#   night:
#     webhook: ${ALERT_URL}
#     types: [crossed]
#     classes: [pedestrian]
#     schedule: [22:00-06:00]
#     cooldown_s: 60
#   cameras-down:
#     mqtt: mqtt://localhost/eventcone/outages
#     types: [outage, restored]

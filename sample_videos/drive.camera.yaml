version: 1
mount: vehicle
image_size: [960, 540]
fx: 685.511043
fy: 685.511043
cx: 480.0
cy: 270.0
height_m: 1.4
pitch_deg: 1.5
roll_deg: 0.4
yaw_deg: 0.0

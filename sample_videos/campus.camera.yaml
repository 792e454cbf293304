version: 1
mount: fixed
image_size: [768, 576]
fx: 1206.157737
fy: 1206.157737
cx: 384.0
cy: 288.0
height_m: 6.949854
pitch_deg: 16.003354
roll_deg: 1.749088
yaw_deg: 0.0
focal_sigma: 0.108981
height_sigma_m: 0.392116
pitch_sigma_deg: 1.76744
roll_sigma_deg: 1.060484
origins: {focal: estimated, height: estimated, pitch: estimated, roll: estimated}

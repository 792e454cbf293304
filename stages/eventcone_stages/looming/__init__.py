"""Time to collision and camera rotation from the images alone, without odometry or a ground plane."""

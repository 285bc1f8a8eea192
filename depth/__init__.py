"""The depth study: Monodepth2 and PackNet in Keras, evaluated against LiDAR."""

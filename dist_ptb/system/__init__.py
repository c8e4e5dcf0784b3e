"""What the project needs of the machine: files, streams, threads, devices and TensorFlow itself."""

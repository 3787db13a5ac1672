"""Race published models against their own runtimes and OpenVINO."""

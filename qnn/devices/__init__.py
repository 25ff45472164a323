"""What `device=` means, and how circuits reach a device."""

# Shots a circuit, on a device that can only sample and was given no number.
DEFAULT_SHOTS = 1024

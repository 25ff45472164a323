"""What `device=` means, and how circuits reach a device."""

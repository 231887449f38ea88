"""The checker, the emulator and the simulator. They read only the snapshot and the target."""

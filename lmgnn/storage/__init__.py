"""Files that outlast a process, in a folder or a bucket. Only the driver touches them."""

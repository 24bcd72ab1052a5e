"""Groups of workers, in this process or as Ray actors. No other package imports Ray."""

"""From a sensor's frames to items: the front end and the segmenters."""

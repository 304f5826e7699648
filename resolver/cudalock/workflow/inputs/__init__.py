"""From the settings that were given to the request and the host of one lock."""

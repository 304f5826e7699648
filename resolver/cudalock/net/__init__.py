"""HTTP, logins, the cache, and archives on servers."""

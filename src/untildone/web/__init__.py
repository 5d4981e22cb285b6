"""`untildone serve`: a page and an HTTP API over the runtime. docs/web.md is its manual."""

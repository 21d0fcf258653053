"""The HTTP server: it parses, calls and answers. It needs the extra `serve`."""

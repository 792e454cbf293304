"""The browser view, its JSON API and its Prometheus endpoint. `server.serving` starts them."""

"""Alerts: events that match a filter are queued in the log until a webhook or an MQTT broker acknowledges them."""

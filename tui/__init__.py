"""The dashboard, drawn from the event stream."""

"""The only place that names a private part of another library, or tests its version."""

class CannotEstimate(ValueError):
    """No fair estimate can be made of a launch. The message says why."""

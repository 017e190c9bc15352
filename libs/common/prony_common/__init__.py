"""What every service shares: messages, subjects, the bus and the service runtime. Internal."""

"""The native and XLA back ends, behind one interface."""

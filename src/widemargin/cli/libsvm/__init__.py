"""Stand-ins for LIBSVM's three programs, with their flags, output lines and exit statuses."""

"""Each kind of input, as `Rows`. A library is imported only once the caller has shown one of its frames."""

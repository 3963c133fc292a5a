//! Message passing for cluster jobs over InfiniBand, RoCE and shared memory.

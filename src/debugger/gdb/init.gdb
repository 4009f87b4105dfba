# cudainstr's commands for cuda-gdb. `help cudainstr` lists them.
set breakpoint pending on
# Python defines this convenience function.
if $_isvoid($_strlen)
  echo cudainstr: this debugger has no Python, so the `cudainstr` commands are missing; breakpoints and stepping work\n
else
python
@PYTHON@
end
define hook-detach
  cudainstr delete
end
end

# shellcheck shell=bash
# Copies programs, with the shared libraries that they load, into an image's file system.

# add_libraries ROOT FILE...
add_libraries() {
  local root=$1 library
  ldd "${@:2}" | grep -o '/[^ ]* (' | sort -u | while read -r library _; do
    install -D "$library" "$root$library"
  done
}

# add_program FILE ROOT
add_program() {
  install -D --strip -t "$2/usr/bin" "$1"
  add_libraries "$2" "$1"
}

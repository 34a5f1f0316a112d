# For the checks in shrink.toml, which run the image "$1" in QEMU and read its serial port.
log=$1.log
rm -f "$log"

await() { for _ in $(seq 600); do grep -aqsF "$1" "$log" && break; sleep 0.1; done; }

# Runs QEMU until it prints the text, and fails if it never does.
boot() {
  text=$1
  shift
  { await "$text"; printf '\001x'; } |
    timeout 90 "$@" -display none -nic none -serial mon:stdio >"$log"
  grep -aqF "$text" "$log"
}

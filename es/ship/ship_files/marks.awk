# Written by es-inliner; format 2. Reads a command's marks, and then files named `configuration`.
# With no such file, it prints the marks. Otherwise it prints those files' folders, the best first:
# by the same machine, then by the fewest marks that the command lacks, then by the most that it has.
FNR == 1 && NR > 1 { folder[++count] = FILENAME; sub(/\/[^\/]*$/, "", folder[count]) }
!count {
  mark = $1 " " checksum(substr($0, length($1) + 2))
  if (NF > 1 && !(mark in has)) { has[mark]; if (ARGC == 2) print mark }
  next
}
$1 == "machine" { cost[count] += ($1 " " $2) in has ? -1e8 : 1e8 }
$1 == "flag" || $1 == "place" { cost[count] += ($1 " " $2) in has ? -1 : 1e4 }
END {
  for (turn = 1; turn <= count; turn++) {
    best = 0
    for (i = 1; i <= count; i++) if (!(i in shown) && (!best || cost[i] < cost[best])) best = i
    shown[best]
    print folder[best]
  }
}

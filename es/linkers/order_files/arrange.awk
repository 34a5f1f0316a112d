# Written by es-inliner; format 2. Part of order.sh: applies a stored order to today's sections.
# From the parts `order`, `rows` and `script`, it writes order.ld, and in `expected` what the map of
# that link must show. From the parts `expected` and `result`, it fails if the map shows otherwise.
#
# A section that the order does not name stays behind its predecessor if its object has sections that
# may move, as a new function does. Any other is fixed, and nothing moves past a fixed section.

BEGIN { FS = "\t"; copy = ENVIRON["ES_FOLDER"] "/order.ld"; expected = ENVIRON["ES_FOLDER"] "/expected" }

part == "order" {
  split($0, word, " ")
  rank_of[word[1], word[2]] = ranks = FNR
  is_tied[ranks] = word[3] == "tied"
  stays[ranks] = is_tied[ranks] ? stays[ranks - 1] : word[3] == "fixed"
}

part == "rows" {
  if ($1 != "assignment") namesakes[$4]++
  if ($1 == "floating") next
  lines[++count] = $3 FS $4 FS $5; outputs[count] = $3; ranges[count] = $2; names[count] = $4; files[count] = $5
  if (!$2) next
  is_checked[$3]
  rank[count] = ($6, $7) in rank_of ? rank_of[$6, $7] : ($8, "-") in rank_of ? rank_of[$8, "-"] : 0
  if (rank[count]) place[rank[count]] = count
  if (rank[count] && !stays[rank[count]]) is_movable[$5]
}

part == "script" && FNR == 1 { join_blocks(); arrange() }
part == "script" && /^es_order_begin_/ { list(substr($0, 16, 1)) }
part == "script" && !/^es_order_(begin|end)_/ { print > copy }

part == "expected" { wanted[++total] = $0; is_checked[$1] }
part == "result" && $1 != "floating" && $3 in is_checked && wanted[++seen] != $3 FS $4 FS $5 { exit 1 }
END { if (seen != total) exit 1 }

function refuse(reason) { print reason; exit 1 }

# Sets `joins` for each row that stays with the one before it, and `is_fixed`.
function join_blocks(    i, r, from) {
  for (i = 1; i <= count; i++) {
    is_fixed[i] = !ranges[i] || ranges[i] != ranges[i - 1] || (rank[i] ? stays[rank[i]] : !(files[i] in is_movable))
    # Code that is not known may run on into what follows it.
    joins[i] = !rank[i] || is_tied[rank[i]] || (is_fixed[i - 1] && !rank[i - 1])
  }
  for (r = 1; r <= ranks; r++) {
    if (!is_tied[r]) from = 0
    if (!(r in place)) continue
    if (from && place[r] < from) refuse("two functions whose addresses are taken have changed places")
    for (i = from + 1; from && i <= place[r]; i++) joins[i] = 1
    from = place[r]
  }
}

# Sets `sequence` to the rows in their new order, and `last_moved` to the end of each range's changes.
function arrange(    i, r, head, heads, size, run, run_of, next_free, at) {
  for (i = 1; i <= count; i++) {
    if (!joins[i] || ranges[i] != ranges[i - 1] || !ranges[i]) head = i
    heads[i] = head; size[head]++
    if (is_fixed[i]) is_fixed[head] = 1
  }
  for (i = 1; i <= count; i++) {
    if (is_fixed[heads[i]]) { sequence[i] = i; run = 0; continue }
    if (!run) next_free[run = i] = i
    run_of[i] = run
  }
  for (r = 1; r <= ranks; r++) {
    head = r in place ? place[r] : 0
    if (!head || heads[head] != head || is_fixed[head]) continue
    for (i = head; i < head + size[head]; i++) sequence[next_free[run_of[head]]++] = i
  }
  for (i = 1; i <= count; i++) if (sequence[i] != i) last_moved[ranges[i]] = i
  if (!(1 in last_moved || 2 in last_moved)) refuse("no section that it names can move")
  gather_twins()
}

# One statement takes all sections of one name in one file, so the later ones follow the first.
function gather_twins(    i, row, twins, each, k, n) {
  for (i = 1; i <= count; i++) if (ranges[i]) twins[lines[i]] = twins[lines[i]] " " i
  for (i = 1; i <= count; i++) {
    if ((row = sequence[i]) in is_written || !(outputs[row] in is_checked)) continue
    n = split(ranges[row] && i <= last_moved[ranges[row]] ? twins[lines[row]] : row, each, " ")
    for (k = 1; k <= n; k++) {
      if (n > 1 && is_fixed[each[k]] && sequence[i + k - 1] != each[k]) refuse("the sections of the link lack names of their own")
      is_written[each[k]]
      print lines[row] > expected
    }
  }
}

function list(range,    i, name) {
  for (i = 1; i <= last_moved[range]; i++) if (ranges[i] == range) {
    name = names[sequence[i]]
    gsub(/[^A-Za-z0-9_.$-]/, "?", name)
    print (namesakes[names[sequence[i]]] > 1 ? files[sequence[i]] : "*") "(" name ")" > copy
  }
}

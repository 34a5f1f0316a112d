# Written by es-inliner; format 2. Part of `cc`: the sources and the links that were tuned.

@VARIABLES@

# Sets the records of a source, one for each way in which it was compiled.
look_up_source() {
  case $1 in
@SOURCES@
  esac
}

# Sets the side files of a link, and whether it gets bitcode that the build does not know of.
look_up_output() {
  rsp='' csv='' order='' bitcode='' is_artifact=''
  case $1 in
@OUTPUTS@
  esac
}

# Sets `conflicts` to a pattern for the linker flags that a setting of the link would override.
look_up_link_setting() {
  case $1 in
@LINK_SETTINGS@
  esac
}

# Written by es-inliner; format 2. Needs GNU Make.
#   include <this file>
# CC, CXX and LD then go through `cc` in this folder, which adds the tuned flags to the artifact's
# own sources and link, and leaves all others as they are.

es_ship_folder := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))
es_ship_folders += $(es_ship_folder)
es_ship_folders := $(es_ship_folders)
es_ship_absolute = $(if $(filter /%,$1),,$(CURDIR)/)$1
es_ship_launcher = /bin/sh '$(subst ','\'',$(call es_ship_absolute,$1))/cc'

# For recipes and sub-makes that name the compiler themselves.
export PATH := $(call es_ship_absolute,$(es_ship_folder))/bin:$(PATH)

# A variable that is set from another, as in LD = $(CC), has the launcher already. The value of one
# that was set with := must not be expanded again.
es_ship_wrap = $(if $(value $2),$(if $(findstring $1/cc',$(value $2) $($2)),,\
  $(if $(filter simple,$(flavor $2)),\
    $(eval override $2 := $$(call es_ship_launcher,$1) $$($2)),\
    $(eval override $2 = $$(call es_ship_launcher,$1) $(value $2)))))

# COMPILE := $(CC) -Oz keeps a copy of the compiler, which PATH cannot catch if it is a path.
es_ship_is_command = $(and $(filter simple,$(flavor $2)),$(filter file override,$(origin $2)),\
  $(or $(filter -%,$(word 2,$($2))),$(filter COMPILE% LINK% CCLD,$2)),\
  $(findstring /,$(firstword $($2))),$(filter $(notdir $(wildcard $1/bin/*)),$(notdir $(firstword $($2)))))
es_ship_commands = $(foreach name,$(.VARIABLES),$(if $(call es_ship_is_command,$1,$(name)),$(name)))

# Make expands GPATH once it has read every makefile, so the include can stand anywhere.
es_ship_wrap_all = $(strip $(foreach folder,$(es_ship_folders),\
  $(foreach tool,CC CXX LD $(call es_ship_commands,$(folder)),$(call es_ship_wrap,$(folder),$(tool)))))
GPATH += $(es_ship_wrap_all)

# What was built before a new result is built again: from Make 4.3, also without depfiles.
es_ship_objects := @OBJECTS@
es_ship_found := $(foreach name,$(es_ship_objects),\
  $(wildcard $(name) */$(name) */*/$(name) */*/*/$(name)))
es_ship_signs := : = ; % | \# ( ) $$ \\
$(foreach file,$(es_ship_found),\
  $(if $(strip $(foreach sign,$(es_ship_signs),$(findstring $(sign),$(file)))),,\
    $(eval $(file): .EXTRA_PREREQS += $(es_ship_folder)/cc)))

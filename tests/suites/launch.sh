# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash disable=SC2154 # variables come from common.sh
# weftrun, its --env, and the module file.

# Make weft the default of this test's plain mpirun and srun.
use_env() {
	need "$build/weftrun"
	eval "$("$build/weftrun" --env)"
}

# own_site LINE...: Open MPI and weftrun read these as the site's parameters.
own_site() {
	export OPAL_SYSCONFDIR=$scratch/etc-$BASHPID
	mkdir "$OPAL_SYSCONFDIR"
	printf '%s\n' "$@" >"$OPAL_SYSCONFDIR/openmpi-mca-params.conf"
}

# equal GOT WANTED
equal() {
	[[ $1 == "$2" ]] || fail "got '$1', not '$2'"
}

# A program's own options are none of weftrun's business.
arguments_pass_unchanged() {
	need "$build/weftrun"
	quietly "$build/weftrun" -np 1 printf '%s\n' --mca pml 'a b'
	equal "$(<"$out")" $'--mca\npml\na b'
}

# replaces_weft OPTION...
replaces_weft() {
	one_message "would replace weft with the PML 'ob1'" "$build/weftrun" "$@" true
}

other_pmls_are_refused() {
	echo '--mca btl self --mca pml ob1' >options
	replaces_weft --mca pml ob1
	replaces_weft -np 1 true : -gmca pml ob1
	replaces_weft -x OMPI_MCA_pml=ob1
	replaces_weft --mca mca_base_env_list 'HOME;OMPI_MCA_pml=ob1'
	replaces_weft --tune /dev/null,options
	replaces_weft --tune=options
	replaces_weft --app options
	own_site 'mca_base_env_list = OMPI_MCA_pml=ob1'
	replaces_weft
	mv "$OPAL_SYSCONFDIR"/openmpi-mca-params{,-override}.conf
	echo 'pml = ob1' >"$OPAL_SYSCONFDIR/openmpi-mca-params-override.conf"
	replaces_weft
}

# Quotes, an expansion and a second line.
awkward=$'/it\'s "a" \\ $(false) `false` [pwd]\nfolder'

env_keeps_what_is_set() {
	local before
	need "$build/weftrun"
	own_site 'btl = self,tcp ' 'osc_rdma_btls = tcp' 'pml = ob1'
	export OMPI_MCA_mca_base_component_path=$awkward OMPI_MCA_pml=cm
	capture "$build/weftrun" --env
	has 'using weft in place of OMPI_MCA_pml=cm' "$err"
	# shellcheck disable=SC2016 # for that shell to expand
	equal "$(sh -c 'eval "$0"; printenv OMPI_MCA_mca_base_component_path' \
		"$(<"$out")")" "$build/.libs:$awkward"
	use_env
	equal "$OMPI_MCA_pml $OMPI_MCA_btl $OMPI_MCA_osc_rdma_btls" \
		'weft weft,self,tcp tcp'
	before=$(export -p)
	use_env
	equal "$(export -p)" "$before"
}

failed_env_stops_jobs() {
	WEFT_PATHS=nonsense refused "$build/weftrun" --env
	has 'WEFT_PATHS=nonsense is not valid' "$err"
	! eval "$(<"$out")" || fail 'eval succeeded'
	equal "$OMPI_MCA_pml" weft-is-not-set-up
	refused mpirun -np 2 "$build/tests/mpi/probe"
	lines 0 '^ok ' "$out"
}

# Open MPI takes this address for another node's.
far=127.0.0.9

use_far_node() {
	need "$build/weftrun"
	export OMPI_MCA_plm_rsh_agent=$source_dir/tests/doubles/ssh
	export PRTE_MCA_plm_ssh_agent=$OMPI_MCA_plm_rsh_agent
	export SSH_PRELOAD=$build/tests/doubles/.libs/plain_lo.so
	SSH_TMPDIR=$(mktemp -d -p "$scratch")
	export SSH_TMPDIR
}

# far_spawn LAUNCHER OPTION...: the one rank spawns a child on the other node.
far_spawn() {
	use_far_node
	WEFT_LOG=info capture "$@" --host "localhost,$far" -np 1 \
		"$build/tests/mpi/spawn" environment WEFT_LOG info $far
	has '^all 1 cases passed' "$out"
	has '^weft: rank 0 of job 2 \(far.* reaches rank 0 of job 1' "$err"
}

far_spawn_with_env() {
	use_env
	far_spawn mpirun -x HOME
}

# The user's -x stands, and ranks learn that there are other nodes. On 5.0,
# mpirun would crash if weftrun left or made a PMIX_MCA_ variable empty.
far_ranks() {
	use_far_node
	# shellcheck disable=SC2016 # for each rank to expand
	PMIX_MCA_mca_base_component_path='' WEFT_LOG=info WEFT_EAGER_LIMIT=1k \
		capture "$build/weftrun" -x WEFT_LOG=error \
		--host "localhost,$far" --map-by node -np 2 sh -c \
		'echo "$WEFT_LOG $WEFT_EAGER_LIMIT $OMPI_MCA_pml_weft_several_nodes"'
	lines 2 '^error 1k 1$' "$out"
}

# with_modules PACKAGE INIT_FILE SCRIPT: run it where "module" is that one's.
with_modules() {
	local root namespaces=(--mount)
	# In a user namespace, a container's mounts under /etc would bar the overlay.
	((EUID == 0)) || namespaces+=(--map-root-user)
	root=$("$source_dir/tests/site/packages" "$1")
	unset "${!MODULE@}" "${!LMOD_@}" "${!__MODULES_@}" LOADEDMODULES _LMFILES_
	# shellcheck disable=SC2016 # for that shell to expand
	capture unshare "${namespaces[@]}" bash -c '
		mount -t overlay -o "lowerdir=$0/usr:/usr" packages /usr &&
			mount -t overlay -o "lowerdir=$0/etc:/etc" packages /etc &&
			source "$1" && module use "$2" && eval "$3"' \
		"$root" "$2" "$build/modulefiles" "$3"
}

# module_agrees PACKAGE INIT_FILE
module_agrees() {
	local show='export -p | grep -E "^declare -x (OMPI|PMIX|EVENT|_WEFT)_"'
	need "$build/weftrun"
	export XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}
	export HOME=$scratch OMPI_MCA_btl=self OMPI_MCA_osc_rdma_btls="it's: \"\$a\" [b]"
	(eval "$show") >unloaded
	(use_env && eval "$show") >evaluated
	with_modules "$@" "module load weft && $show >loaded && command -v weftrun &&
		module unload weft && $show >after && ! command -v weftrun"
	equal "$(<"$out")" "$build/weftrun"
	grep -v ' _WEFT_MODULE_' loaded | diff evaluated -
	diff unloaded after
	WEFT_PATHS=nonsense with_modules "$@" '! module load weft'
	has 'WEFT_PATHS=nonsense is not valid' "$err"
}

# For either version of Open MPI. LABEL starts the names.
launch_tests() {
	check "$1: --env keeps what is set, and may be repeated" env_keeps_what_is_set
	check "$1: a failed --env stops later jobs" failed_env_stops_jobs
	check "$1: weftrun starts ranks on another node" far_ranks
	check "$1: weftrun spawns on another node" \
		far_spawn "$build/weftrun" --mca mca_base_env_list HOME
	check "$1: with --env, mpirun spawns on another node" far_spawn_with_env
}

suite_launch() {
	check 'weftrun passes arguments unchanged' arguments_pass_unchanged
	check 'weftrun refuses another PML' other_pmls_are_refused
	launch_tests 4.1
	check 'Environment Modules agrees with --env' \
		module_agrees environment-modules /usr/share/modules/init/bash
	check 'Lmod agrees with --env' module_agrees lmod /usr/share/lmod/lmod/init/bash
}

//! What the container's control group allows.

use std::fs;
use std::path::Path;

/// cgroup v1 writes "no limit" as a number near 2^63.
const UNLIMITED: u64 = 1 << 60;

/// The limit on memory in bytes, if there is one.
pub fn memory_limit() -> Option<u64> {
    Groups::own().memory_limit()
}

/// The CPU quota rounded up, and at most the cores that the process may run on.
pub fn cpus() -> usize {
    // The standard library rounds a quota down, which would leave a third of 1500m unused.
    let rounded_down = std::thread::available_parallelism().map_or(1, usize::from);
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let quota = Groups::own().cpu_quota().and_then(|cpus| usize::try_from(cpus).ok());
    quota.zip(allowed_cores(&status)).map_or(rounded_down, |(quota, cores)| quota.min(cores).max(1))
}

fn allowed_cores(status: &str) -> Option<usize> {
    let mask = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed:"))?;
    Some(mask.chars().filter_map(|digit| digit.to_digit(16)).map(|bits| bits.count_ones() as usize).sum())
}

struct Groups<'a> {
    mount: &'a Path,
    /// The text of `/proc/self/cgroup`.
    membership: String,
}

impl Groups<'_> {
    fn own() -> Self {
        Self {
            mount: Path::new("/sys/fs/cgroup"),
            membership: fs::read_to_string("/proc/self/cgroup").unwrap_or_default(),
        }
    }

    fn memory_limit(&self) -> Option<u64> {
        self.tightest("", |folder| number(&folder.join("memory.max"), 0))
            .or_else(|| self.tightest("memory", |folder| number(&folder.join("memory.limit_in_bytes"), 0)))
    }

    fn cpu_quota(&self) -> Option<u64> {
        let v2 = |folder: &Path| {
            let file = folder.join("cpu.max");
            Some(number(&file, 0)?.div_ceil(number(&file, 1)?))
        };
        let v1 = |folder: &Path| {
            let period = number(&folder.join("cpu.cfs_period_us"), 0)?;
            Some(number(&folder.join("cpu.cfs_quota_us"), 0)?.div_ceil(period))
        };
        self.tightest("", v2).or_else(|| self.tightest("cpu", v1))
    }

    /// The lowest value from our group up to the mount, which in a container is often our group itself.
    fn tightest(&self, controller: &str, read: impl Fn(&Path) -> Option<u64>) -> Option<u64> {
        let group = self.membership.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == controller).then_some(group)
        })?;
        let mount = self.mount.join(controller);
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(|group| read(&mount.join(group))).min()
    }
}

/// A file's word at `index`, if that is a real limit.
fn number(file: &Path, index: usize) -> Option<u64> {
    let number = fs::read_to_string(file).ok()?.split_whitespace().nth(index)?.parse().ok()?;
    (1..UNLIMITED).contains(&number).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(membership: &str, files: &[(&str, &str)]) -> (Option<u64>, Option<u64>) {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let groups = Groups { mount: mount.path(), membership: membership.into() };
        (groups.memory_limit(), groups.cpu_quota())
    }

    #[test]
    fn the_tightest_v2_ancestor_counts_and_the_quota_rounds_up() {
        let files = [
            ("pod/memory.max", "67108864\n"),
            ("pod/cpu.max", "max 100000\n"),
            ("pod/app/memory.max", "max\n"),
            ("pod/app/cpu.max", "150000 100000\n"),
        ];
        assert_eq!(limits("0::/pod/app\n", &files), (Some(64 << 20), Some(2)));
    }

    #[test]
    fn v1_is_found_at_the_mount_of_a_container() {
        let membership = "5:memory:/kubepods/x\n3:cpu,cpuacct:/kubepods/x\n0::/\n";
        let with = |memory, quota| {
            let files = [
                ("memory/memory.limit_in_bytes", memory),
                ("cpu/cpu.cfs_quota_us", quota),
                ("cpu/cpu.cfs_period_us", "100000"),
            ];
            limits(membership, &files)
        };
        assert_eq!(with("1024", "50000"), (Some(1024), Some(1)));
        assert_eq!(with("9223372036854771712", "-1"), (None, None));
    }

    #[test]
    fn cores_are_the_bits_of_the_affinity_mask() {
        assert_eq!(allowed_cores("Cpus_allowed:\t1,000000f3\nCpus_allowed_list:\t0"), Some(7));
    }
}

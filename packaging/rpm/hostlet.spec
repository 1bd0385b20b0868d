# The files arrive built, stripped and compressed, from packaging/build.
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.xzdio
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1

Name: hostlet
Version: @VERSION@
Release: @REVISION@
Summary: Agent that makes a Linux host a live Kubernetes Node
License: Apache-2.0
Group: System/Daemons
Packager: @MAINTAINER@
Requires: systemd >= 239
Requires(post): systemd
Requires(preun): systemd
Requires(postun): systemd

%description
hostlet registers the host with a Kubernetes cluster and keeps its Node up
to date: capacity, addresses, labels, taints and health. It serves the
kubelet's read-only API behind the cluster's access control, and runs no
pods.

%install
cp -a %{staged}/. %{buildroot}

%post
systemd-sysusers hostlet.conf
if [ "$1" -eq 1 ]; then
  systemctl --quiet enable hostlet.service || :
  if [ -d /run/systemd/system ]; then
    systemctl start hostlet.service || :
  fi
fi

%preun
if [ "$1" -eq 0 ]; then
  systemctl --quiet disable @UNITS@ || :
  if [ -d /run/systemd/system ]; then
    systemctl stop @UNITS@ || :
  fi
fi

%postun
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  if [ "$1" -ge 1 ]; then
    systemctl try-restart @UNITS@ || :
  fi
fi

%files
%dir /etc/hostlet
%dir /etc/hostlet/features.d
%dir /etc/hostlet/hostlet.d
%config(noreplace) /etc/hostlet/hostlet.toml
/usr/bin/hostlet
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/hostlet.conf
/usr/share/bash-completion/completions/hostlet
/usr/share/fish/vendor_completions.d/hostlet.fish
/usr/share/zsh/site-functions/_hostlet
/usr/share/hostlet
/usr/share/lintian/overrides/hostlet
%doc /usr/share/doc/hostlet
%doc /usr/share/man/man*/*
%license /usr/share/licenses/hostlet

%changelog
* @RPM_DATE@ @MAINTAINER@ - @VERSION@-@REVISION@
- Package hostlet @VERSION@. Its changes are in changelog.gz.

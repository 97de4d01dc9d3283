# Completion is tested at a real prompt.
apt_install zsh

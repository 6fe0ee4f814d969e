name: channel

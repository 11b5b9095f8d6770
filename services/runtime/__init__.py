"""What every service needs: requests, logins, a replica of the state, failover and its folder."""

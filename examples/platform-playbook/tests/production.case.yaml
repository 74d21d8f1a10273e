envfile: ../production.env
